# Workers, each with a feeder beside it. To scale in mid-run:
#   kubectl patch job belfry-workers -p '{"spec": {"parallelism": 4}}'
apiVersion: batch/v1
kind: Job
metadata:
  name: belfry-workers
spec:
  # Without `completions`, the Job starts no more pods once one has heard that the training is done.
  parallelism: 2
  backoffLimit: 10
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Status 1 may be one bad GPU, so that pod is replaced.
      - action: FailJob
        onExitCodes: {containerName: worker, operator: In, values: [2]}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      # A feeder opens its worker's shared memory under /proc. Without this, batches go through a socket.
      shareProcessNamespace: true
      initContainers:
        - name: feeder
          image: belfry:cpu
          # A sidecar: restarted if it crashes, and ended with the worker.
          restartPolicy: Always
          args: [feeder, "--listen=0.0.0.0:7466", "--http=[::]:9465"]
          ports:
            - {name: belfry, containerPort: 7466}
            - {name: feeder-metrics, containerPort: 9465}
          envFrom:
            - configMapRef: {name: belfry-options}
          livenessProbe:
            httpGet: {path: /healthz, port: 9465}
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
      containers:
        - name: worker
          image: belfry:cpu
          args: [worker, "--http=[::]:9464"]
          ports:
            - {name: metrics, containerPort: 9464}
          envFrom:
            - configMapRef: {name: belfry-options}
          livenessProbe:
            httpGet: {path: /healthz, port: 9464}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 1Gi}
            # The worker starts a thread for each core of its limit.
            limits: {cpu: "2"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /etc/belfry, readOnly: true}
            - {name: tmp, mountPath: /tmp}
