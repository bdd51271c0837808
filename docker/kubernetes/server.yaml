# Replicas of the batch server, at http://speech-server:8000 inside the cluster. See docs/docker.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: speech-run
data:
  run.toml: |
    data = "s3://speech/dataset"
    max_frames = 20_000

    [recipe]
    name = "codec_lm"
    prompt_prob = 0.5
    stretch_prob = 0.3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: speech-server
spec:
  replicas: 2
  selector:
    matchLabels: { app: speech-server }
  template:
    metadata:
      labels: { app: speech-server }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: registry.example/speechshards
          # Left to itself it would start a worker for each of the node's cores, whatever the pod asks for.
          args: [shardstream, serve, /settings/run.toml, --host, 0.0.0.0, --token-file, /secrets/token, --workers, "8"]
          ports:
            - { name: http, containerPort: 8000 }
          # The port is closed until the weights are loaded and the workers are up.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: { cpu: "8", memory: 16Gi, ephemeral-storage: 40Gi }
            limits: { memory: 16Gi }  # With a CUDA image, add nvidia.com/gpu: 1.
          envFrom:
            - secretRef: { name: speech-store }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: scratch, mountPath: /tmp, subPath: tmp }
            - { name: scratch, mountPath: /cache, subPath: cache }
            - { name: models, mountPath: /models }
            - { name: run, mountPath: /settings, readOnly: true }
            - { name: token, mountPath: /secrets, readOnly: true }
      volumes:
        - { name: scratch, emptyDir: {} }
        - { name: models, emptyDir: {} }  # A ReadWriteMany claim here saves each pod the download.
        - { name: run, configMap: { name: speech-run } }
        - { name: token, secret: { secretName: speech-token } }
---
apiVersion: v1
kind: Service
metadata:
  name: speech-server
spec:
  selector: { app: speech-server }
  ports:
    - { name: http, port: 8000, targetPort: http }
