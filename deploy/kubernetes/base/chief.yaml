# The first server, which holds the job and writes the run's folder.
apiVersion: batch/v1
kind: Job
metadata:
  name: belfry-chief
spec:
  # A pod on a lost node never reports its end, so its successor must not wait for that. This rules out a
  # podFailurePolicy. While the old chief lives, it keeps its claim on the run, and the new one is tried again.
  podReplacementPolicy: TerminatingOrFailed
  # Evictions count too.
  backoffLimit: 100
  template:
    metadata:
      labels: {app.kubernetes.io/component: chief}
    spec:
      hostname: belfry-chief
      containers:
        - name: chief
          image: belfry:cpu
          # Joining nobody makes it the chief. One that comes back must resume, whatever the recipe says.
          args: [ps, --dir=/runs/job, --overwrite=false, "--http=[::]:9464"]
          env: [{name: BELFRY_JOIN, value: ""}]
          ports:
            - {name: belfry, containerPort: 7464}
            - {name: metrics, containerPort: 9464}
          envFrom:
            - configMapRef: {name: belfry-options}
          livenessProbe:
            httpGet: {path: /healthz, port: 9464}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /etc/belfry, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: runs, mountPath: /runs}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: belfry-runs}
---
apiVersion: v1
kind: Service
metadata:
  name: belfry-chief
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: belfry, app.kubernetes.io/component: chief}
  ports:
    - {name: belfry, port: 7464}
    - {name: metrics, port: 9464}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: belfry-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
