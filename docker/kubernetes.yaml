# One server, at redis://leasehold:6379. Set `image` to where you pushed it, then:
#   kubectl create secret generic leasehold --from-literal=password=...
#   kubectl apply -f docker/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: leasehold
spec:
  # One pod by name, so that scaling up by mistake cannot send clients to two lock servers.
  selector:
    statefulset.kubernetes.io/pod-name: leasehold-0
  ports:
    - { name: redis, port: 6379, targetPort: redis }
    - { name: http, port: 9121, targetPort: http }
---
apiVersion: v1
kind: Service
metadata:
  name: leasehold-pods
spec:
  clusterIP: None
  # Metrics matter most while the server is not ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: leasehold
  ports:
    - { name: http, port: 9121, targetPort: http }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: leasehold
spec:
  serviceName: leasehold-pods
  # A second replica would be an independent server, and would grant the same locks.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: leasehold
  template:
    metadata:
      labels:
        app.kubernetes.io/name: leasehold
    spec:
      # A service named leasehold-http would otherwise set LEASEHOLD_HTTP_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # After a disk failure, the server keeps its directory for up to --max-recovery-wait.
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: leasehold
          image: leasehold
          imagePullPolicy: IfNotPresent
          env:
            - { name: LEASEHOLD_PASSWORD_FILE, value: /secrets/password }
            # Your longest lease. It applies only to an empty volume: the first, or a replacement.
            - { name: LEASEHOLD_START_WAIT, value: 60s }
            - { name: LEASEHOLD_MAX_MEMORY, value: 256mb }
            - { name: LEASEHOLD_LOG_FORMAT, value: json }
          ports:
            - { name: redis, containerPort: 6379 }
            - { name: http, containerPort: 9121 }
          # /healthz answers while the server loads or waits, so it needs no startup probe.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          # No CPU limit: throttling would delay every renewal.
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: secrets, mountPath: /secrets, readOnly: true }
      volumes:
        - name: secrets
          secret:
            secretName: leasehold
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 2Gi }
