# One pmkvd with its own disk, at tcp://pmkv-0.pmkv. It needs the secret pmkv-access;
# pmkv-install(7) shows how to make that, and what to change for RDMA and DAX.
apiVersion: v1
kind: Service
metadata:
  name: pmkv
spec:
  # Headless: each pod has its own pools, so a client must choose one.
  clusterIP: None
  selector:
    app.kubernetes.io/name: pmkv
  ports:
    - name: pmkv
      port: 11911
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pmkv
spec:
  serviceName: pmkv
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: pmkv
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pmkv
    spec:
      automountServiceAccountToken: false
      # A service named pmkv could otherwise set variables that start with PMKV_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 911
        runAsGroup: 911
        fsGroup: 911
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: pmkvd
          image: pmkv:0.1.0 # name your own copy
          ports:
            - name: pmkv
              containerPort: 11911
          # Equal requests and limits get a core of its own from the static CPU manager.
          # The memory must hold every pool that is served.
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { cpu: "1", memory: 4Gi }
          readinessProbe:
            exec:
              command: [pmkvadm, --timeout, "2", stats]
            timeoutSeconds: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /var/lib/pmkv }
            - { name: run, mountPath: /run/pmkv }
            - { name: access, mountPath: /etc/pmkv/access, readOnly: true }
      volumes:
        - name: run
          emptyDir: { medium: Memory }
        - name: access
          secret:
            secretName: pmkv-access
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 8Gi
