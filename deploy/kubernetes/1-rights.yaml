# Tasks have a namespace of their own. The right to create a pod is the right to mount any secret
# beside it, and so must not reach the namespace that has the database's password.
apiVersion: v1
kind: Namespace
metadata:
  name: runtime
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: runtime-tasks
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: scheduler
  namespace: runtime
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: run-pods
  namespace: runtime-tasks
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: scheduler
  namespace: runtime-tasks
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: run-pods
subjects:
  - kind: ServiceAccount
    name: scheduler
    namespace: runtime
