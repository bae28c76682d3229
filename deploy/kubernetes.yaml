# A Weft cluster on Kubernetes. It needs the image weft:cpu, a Secret named weft and a filled weft-data volume; see
# docs/cluster.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: weft-data }
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata: { name: weft-coordinator }
spec:
  selector: { app: weft, role: coordinator }
  ports: [{ name: weft, port: 7070 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: weft-coordinator }
spec:
  serviceName: weft-coordinator
  replicas: 1
  selector:
    matchLabels: { app: weft, role: coordinator }
  template:
    metadata:
      labels: { app: weft, role: coordinator }
    spec:
      automountServiceAccountToken: false
      securityContext:
        { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: coordinator
          image: weft:cpu
          args: [coordinator, --listen, "0.0.0.0:7070", --state, /var/lib/weft/state]
          env:
            - { name: WEFT_COORDINATOR, value: "127.0.0.1:7070" }
            - { name: WEFT_SECRET_FILE, value: /var/lib/weft/secret/cluster.secret }
          ports: [{ containerPort: 7070 }]
          readinessProbe: { exec: { command: [weft, health] }, periodSeconds: 5, timeoutSeconds: 5 }
          livenessProbe: { exec: { command: [weft, health] }, periodSeconds: 20, timeoutSeconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: secret, mountPath: /var/lib/weft/secret, readOnly: true }
            - { name: state, mountPath: /var/lib/weft/state }
      volumes:
        - { name: secret, secret: { secretName: weft, defaultMode: 288 } } # 0440
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: weft-server }
spec:
  replicas: 1
  selector:
    matchLabels: { app: weft, role: server }
  template:
    metadata:
      labels: { app: weft, role: server }
    spec:
      automountServiceAccountToken: false
      securityContext:
        { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: server
          image: weft:cpu
          args: [server, --join, "weft-coordinator:7070"]
          env:
            - { name: WEFT_COORDINATOR, value: "weft-coordinator:7070" }
            - { name: WEFT_SECRET_FILE, value: /var/lib/weft/secret/cluster.secret }
          readinessProbe: { exec: { command: [weft, health, --node] }, periodSeconds: 5, timeoutSeconds: 5 }
          resources:
            limits: { cpu: "1", memory: 4Gi }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: secret, mountPath: /var/lib/weft/secret, readOnly: true }
      volumes:
        - { name: secret, secret: { secretName: weft, defaultMode: 288 } } # 0440
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: weft-worker }
spec:
  replicas: 2
  selector:
    matchLabels: { app: weft, role: worker }
  template:
    metadata:
      labels: { app: weft, role: worker }
    spec:
      automountServiceAccountToken: false
      securityContext:
        { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: worker
          image: weft:cpu
          args: [worker, --join, "weft-coordinator:7070", --data, /data]
          env:
            - { name: WEFT_COORDINATOR, value: "weft-coordinator:7070" }
            - { name: WEFT_SECRET_FILE, value: /var/lib/weft/secret/cluster.secret }
          readinessProbe: { exec: { command: [weft, health, --node] }, periodSeconds: 5, timeoutSeconds: 5 }
          resources:
            limits: { cpu: "2", memory: 4Gi }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: secret, mountPath: /var/lib/weft/secret, readOnly: true }
            - { name: data, mountPath: /data, readOnly: true }
      volumes:
        - { name: secret, secret: { secretName: weft, defaultMode: 288 } } # 0440
        - { name: data, persistentVolumeClaim: { claimName: weft-data, readOnly: true } }
