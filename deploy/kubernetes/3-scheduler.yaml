# It needs a secret:
#   kubectl -n runtime create secret generic scheduler \
#     --from-literal=RUNTIME_DB=postgresql://... --from-literal=RUNTIME_SECRET_KEY=...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
  namespace: runtime
spec:
  replicas: 2 # One leads. The other serves pages, and takes over.
  selector:
    matchLabels: { app.kubernetes.io/name: runtime }
  template:
    metadata:
      labels: { app.kubernetes.io/name: runtime }
    spec:
      serviceAccountName: scheduler
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: scheduler
          image: my-dags:1 # Your image, with the DAGs in /app/dags.
          args: [serve]
          envFrom:
            - secretRef: { name: scheduler }
          ports:
            - { name: http, containerPort: 8080 }
          readinessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /app/runtime.toml, subPath: runtime.toml }
            - { name: settings, mountPath: /app/pod.yaml, subPath: pod.yaml }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: settings, configMap: { name: settings } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: scheduler
  namespace: runtime
spec:
  selector: { app.kubernetes.io/name: runtime }
  ports:
    - { name: http, port: 8080, targetPort: http }
