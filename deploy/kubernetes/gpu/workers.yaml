apiVersion: batch/v1
kind: Job
metadata:
  name: belfry-workers
spec:
  template:
    spec:
      # One feeder for every two GPUs. The first is the base's; the others differ from it only in their ports.
      initContainers:
        - name: feeder
          env: &threads [{name: BELFRY_THREADS, value: "15"}]
          resources: &resources
            requests: {cpu: "15", memory: 6Gi}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
        - &further-feeder
          name: feeder-2
          args: [feeder, "--listen=0.0.0.0:7467", "--http=[::]:9466"]
          ports: [{containerPort: 7467}, {containerPort: 9466}]
          livenessProbe: {httpGet: {path: /healthz, port: 9466}, timeoutSeconds: 5, failureThreshold: 6}
          image: belfry:cpu
          restartPolicy: Always
          env: *threads
          envFrom:
            - configMapRef: {name: belfry-options}
          resources: *resources
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /etc/belfry, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data, readOnly: true}
        - <<: *further-feeder
          name: feeder-3
          args: [feeder, "--listen=0.0.0.0:7468", "--http=[::]:9467"]
          ports: [{containerPort: 7468}, {containerPort: 9467}]
          livenessProbe: {httpGet: {path: /healthz, port: 9467}, timeoutSeconds: 5, failureThreshold: 6}
        - <<: *further-feeder
          name: feeder-4
          args: [feeder, "--listen=0.0.0.0:7469", "--http=[::]:9468"]
          ports: [{containerPort: 7469}, {containerPort: 9468}]
          livenessProbe: {httpGet: {path: /healthz, port: 9468}, timeoutSeconds: 5, failureThreshold: 6}
      containers:
        - name: worker
          image: belfry:cuda
          resources:
            requests: {cpu: "16", memory: 32Gi}
            limits: {cpu: null, nvidia.com/gpu: 8}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: imagenet, readOnly: true}
