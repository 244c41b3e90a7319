# One sweep on Kubernetes: a Dask scheduler, its workers, and the driver as a Job.
# docs/deploy.md shows how to make the two secrets and the experiment's ConfigMap.
# Replace `image: mtml` with the name under which your cluster finds the image.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mtml-dask
data:
  DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME: tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /tls/authority.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /tls/certificate.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /tls/key.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /tls/certificate.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /tls/key.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /tls/certificate.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /tls/key.pem
---
apiVersion: v1
kind: Service
metadata:
  name: mtml-scheduler
spec:
  selector: {app: mtml, role: scheduler}
  ports: [{name: dask, port: 8786}]
---
# A Dask scheduler runs any code sent to it, so only these pods may reach each other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mtml
spec:
  podSelector:
    matchLabels: {app: mtml}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: mtml}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mtml-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: mtml, role: scheduler}
  template:
    metadata:
      labels: {app: mtml, role: scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      volumes: [{name: tls, secret: {secretName: mtml-tls}}]
      containers:
        - name: scheduler
          image: mtml
          command: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard]
          envFrom: [{configMapRef: {name: mtml-dask}}]
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
          resources:
            requests: {cpu: "1", memory: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mtml-worker
spec:
  replicas: 20
  selector:
    matchLabels: {app: mtml, role: worker}
  template:
    metadata:
      labels: {app: mtml, role: worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      volumes: [{name: tls, secret: {secretName: mtml-tls}}]
      containers:
        - name: worker
          image: mtml
          # Below the container's limit, so that a fit is stopped before the pod is.
          command: [dask, worker, "tls://mtml-scheduler:8786", --nthreads, "1", --memory-limit, 3GiB, --no-dashboard]
          envFrom: [{configMapRef: {name: mtml-dask}}]
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
          resources:
            limits: {cpu: "1", memory: 4Gi}
---
# A new pod resumes the run: it waits out its predecessor's lease, and keeps the finished cells.
apiVersion: batch/v1
kind: Job
metadata:
  name: mtml-sweep
spec:
  backoffLimit: 10
  podFailurePolicy:
    rules:
      # An eviction, a preemption or a drained node is no fault of the run, and uses up no retry.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # The run is complete, but for cells that failed. Starting it again would change nothing.
      - action: FailJob
        onExitCodes: {operator: In, values: [1]}
  template:
    metadata:
      labels: {app: mtml, role: driver}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      volumes:
        - {name: tls, secret: {secretName: mtml-tls}}
        - {name: experiment, configMap: {name: mtml-experiment}}
      containers:
        - name: driver
          image: mtml
          command: [mtml, sweep, /experiment/experiment.toml, --out, $(MTML_OUT), --scheduler, "tls://mtml-scheduler:8786"]
          envFrom:
            - configMapRef: {name: mtml-dask}
            - secretRef: {name: mtml-s3}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: experiment, mountPath: /experiment, readOnly: true}
          resources:
            requests: {cpu: "1", memory: 2Gi}
