# For Kubernetes 1.30 or later. docs/deployment.md says how to build the image and make the Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpt2-server
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels: {app: gpt2-server}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: gpt2-server}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # Otherwise a Service named gpt2 or gpt2-api would put its address into GPT2_* variables.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pause below, then --drain-timeout, and a margin.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          # Built with --build-arg MODEL=..., so that a new pod downloads nothing.
          image: gpt2-server:0.1.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: GPT2_PRECISION, value: int8}
            - {name: GPT2_LOG_FORMAT, value: json}
            - {name: GPT2_API_KEY_FILE, value: /run/keys/keys}
          # The server finds both limits, and plans for them.
          resources:
            requests: {cpu: "2", memory: 512Mi}
            limits: {cpu: "2", memory: 512Mi}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          # It answers while the model loads, so no start-up probe is needed.
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Traffic still arrives for a moment after the pod has left the Service.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /run/keys, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: gpt2-server-keys}
---
apiVersion: v1
kind: Service
metadata:
  name: gpt2-server
spec:
  selector: {app: gpt2-server}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpt2-server
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: gpt2-server}
---
# The metric comes from prometheus-adapter, with the rule in docs/deployment.md.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: gpt2-server
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: gpt2-server}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric: {name: gpt2_queue_depth}
        target: {type: AverageValue, averageValue: "4"}
  behavior:
    # An empty queue does not mean an idle replica, so shrink slowly.
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
