# Packs a corpus in parts, one for each completion. When it is complete, apply commit.yaml. See docs/docker.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: speech-pack
spec:
  completionMode: Indexed
  completions: 16  # The N of --part auto/N, below.
  parallelism: 16
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
      # An evicted part resumes, and that doesn't count as a failure.
      - action: Ignore
        onPodConditions: [{ type: DisruptionTarget, status: "True" }]
      # Wrong usage would be wrong again.
      - action: FailJob
        onExitCodes: { containerName: writer, operator: In, values: [2] }
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: writer
          image: registry.example/speechshards
          args: [shardwriter, pack, "s3://speech/corpus", --out, "s3://speech/dataset", --part, auto/16, --jobs, "8"]
          resources:
            requests: { cpu: "8", memory: 16Gi, ephemeral-storage: 10Gi }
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
      volumes:
        - { name: scratch, emptyDir: {} }
        - { name: models, emptyDir: {} }  # A ReadWriteMany claim here saves each pod the download.
