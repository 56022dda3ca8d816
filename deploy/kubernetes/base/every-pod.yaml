# What the three Jobs have in common. They are Jobs so that their pods end with the training.
apiVersion: batch/v1
kind: Job
metadata:
  name: any
spec:
  backoffLimit: 10
  template:
    spec:
      restartPolicy: Never
      # The service's name would otherwise add BELFRY_CHIEF_* variables.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # A server that is stopped writes a checkpoint first.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: key
          secret: {secretName: belfry-key, defaultMode: 0440}
        # A worker and its feeder find each other's Unix sockets here.
        - name: tmp
          emptyDir: {}
