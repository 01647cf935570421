# One dasksr job, on a cluster that the Dask operator starts for it and deletes afterwards.
# Set the image, the claim and the command, then: kubectl apply -f job.yaml
# To resume, delete the DaskJob and apply it again.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dasksr
spec:
  job:
    spec:
      restartPolicy: Never
      securityContext: &user {runAsNonRoot: true, fsGroup: 1000}
      volumes: &volumes
        - name: data
          persistentVolumeClaim: {claimName: images} # It must be ReadWriteMany.
      containers:
        - name: job
          image: &image REGISTRY/dasksr
          # The scheduler may start late or be evicted. Each further try resumes.
          command: [sh, -c, 'for try in 1 2 3 4 5; do "$@" && exit; sleep 30; done; exit 1', sh]
          args:
            - dasksr
            - upscale
            - /data/scene.tif
            - /data/large.ome.zarr
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
          env:
            - {name: XDG_CACHE_HOME, value: /data/.cache} # Resume records of s3:// destinations.
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
          resources:
            requests: {cpu: "1", memory: 2Gi}
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          securityContext: *user
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              args:
                - dask
                - worker
                - --name=$(DASK_WORKER_NAME)
                - --nthreads=4
                - --memory-limit=4GiB
                - --no-nanny # Kubernetes restarts a worker that dies.
              volumeMounts: *mounts
              resources:
                requests: {cpu: "4", memory: 4Gi}
                limits: {memory: 4Gi}
      scheduler:
        spec:
          securityContext: *user
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler]
              env:
                - {name: DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL, value: 60s}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
              resources:
                requests: {cpu: "1", memory: 2Gi}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: dasksr
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
---
# Whoever reaches a scheduler or a worker can run code on it. So only the job's own pods may, and
# the operator. This needs a network plugin that enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dasksr
spec:
  podSelector: &members
    matchLabels:
      dask.org/cluster-name: dasksr
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *members
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
