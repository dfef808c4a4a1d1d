apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: runtime
data:
  runtime.toml: |
    host = "0.0.0.0"

    [executors.default]
    class = "kubernetes"
    namespace = "runtime-tasks"
    pod_template = "/app/pod.yaml"
    schedulers = ["http://scheduler.runtime.svc:8080"]
  pod.yaml: |
    apiVersion: v1
    kind: Pod
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: base
          image: my-dags:1  # Your image, with the DAGs in /app/dags.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
