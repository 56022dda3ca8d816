# What the three Jobs have in common. They are Jobs so that their pods end with the training.
apiVersion: batch/v1
kind: Job
metadata:
  name: any
spec:
  template:
    spec:
      restartPolicy: Never
      # The service's name would otherwise add BELFRY_CHIEF_* variables.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # A server that is stopped writes a checkpoint first.
      terminationGracePeriodSeconds: 120
      # Leave a lost node after 20 s, where the default is 300.
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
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
