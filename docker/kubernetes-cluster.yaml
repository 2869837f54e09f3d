# A replicated group of three, at redis://leasehold:6379. Set `image` to where you pushed it, then:
#   kubectl create secret generic leasehold --from-literal=password=... \
#     --from-literal=cluster-secret="$(openssl rand -hex 32)"
#   kubectl apply -f docker/kubernetes-cluster.yaml
# It forms by itself. A later `apply` restarts no pod: docs/containers.md says how to update.
apiVersion: v1
kind: Service
metadata:
  name: leasehold
spec:
  # Any ready member will do: it has the leader run its clients' requests.
  selector:
    app.kubernetes.io/name: leasehold
  ports:
    - { name: redis, port: 6379, targetPort: redis }
    - { name: sentinel, port: 26379, targetPort: sentinel }
    - { name: http, port: 9121, targetPort: http }
---
apiVersion: v1
kind: Service
metadata:
  name: leasehold-pods
spec:
  clusterIP: None
  # Members must find each other before any of them can be ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: leasehold
  ports:
    - { name: peer, port: 7379, targetPort: peer }
    - { name: http, port: 9121, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: leasehold
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: leasehold
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: leasehold
spec:
  serviceName: leasehold-pods
  # To change this, change LEASEHOLD_CLUSTER too, and use `leasehold cluster add` or `remove`.
  replicas: 3
  # No pod is ready without a majority, so none may wait for another to start.
  podManagementPolicy: Parallel
  # A rolling update ignores the disruption budget, and would stop a pod while another is down.
  updateStrategy: { type: OnDelete }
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
      # A member hands over before it stops, and a failing disk makes that slow.
      terminationGracePeriodSeconds: 75
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: leasehold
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
            - name: LEASEHOLD_NODE
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: LEASEHOLD_CLUSTER
              value: leasehold-0=leasehold-0.leasehold-pods:7379,leasehold-1=leasehold-1.leasehold-pods:7379,leasehold-2=leasehold-2.leasehold-pods:7379
            - { name: LEASEHOLD_CLUSTER_SECRET_FILE, value: /secrets/cluster-secret }
            - { name: LEASEHOLD_PASSWORD_FILE, value: /secrets/password }
            # It answers with the names above. For clients in other namespaces, write them in full.
            - { name: LEASEHOLD_SENTINEL_PORT, value: "26379" }
            # Your longest lease. A group on empty volumes waits this out, as they may replace lost ones.
            - { name: LEASEHOLD_START_WAIT, value: 60s }
            - { name: LEASEHOLD_AUTO_INIT, value: "true" }
            - { name: LEASEHOLD_MAX_MEMORY, value: 256mb }
            - { name: LEASEHOLD_LOG_FORMAT, value: json }
          ports:
            - { name: redis, containerPort: 6379 }
            - { name: peer, containerPort: 7379 }
            - { name: sentinel, containerPort: 26379 }
            - { name: http, containerPort: 9121 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          # An election is over before three probes have failed.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 1
            failureThreshold: 3
          # No CPU limit: throttling would bring elections.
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
