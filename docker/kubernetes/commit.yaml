# Finishes the dataset that pack.yaml wrote. If it fails, its log names the parts that stand in the way.
apiVersion: batch/v1
kind: Job
metadata:
  name: speech-commit
spec:
  backoffLimit: 2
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
        - name: commit
          image: registry.example/speechshards
          args: [shardwriter, commit, "s3://speech/dataset", --jobs, "2"]
          resources:
            requests: { cpu: "2", memory: 8Gi, ephemeral-storage: 10Gi }
            limits: { memory: 8Gi }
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
