# job.yaml, with a GPU for each worker: kubectl apply -k cluster/kubernetes
# Its image must be built with --build-arg EXTRAS=s3,gpu, or s3,networks for PyTorch weights.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml]
patches:
  - target: {kind: DaskJob}
    patch: |-
      - {op: add, path: /spec/job/spec/containers/0/args/-, value: --model=best}
      - {op: add, path: /spec/job/spec/containers/0/args/-, value: --device=cuda}
      - {op: replace, path: /spec/cluster/spec/worker/replicas, value: 2}
      # A job keeps to one kind of GPU. NVIDIA's GPU operator sets this label.
      - op: add
        path: /spec/cluster/spec/worker/spec/nodeSelector
        value: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
      - op: add
        path: /spec/cluster/spec/worker/spec/tolerations
        value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      # Cores decode, round and encode, so a GPU needs many of them.
      - op: replace
        path: /spec/cluster/spec/worker/spec/containers/0/args
        value: [dask, worker, --name=$(DASK_WORKER_NAME), --nthreads=16, --memory-limit=32GiB, --no-nanny]
      - op: replace
        path: /spec/cluster/spec/worker/spec/containers/0/resources
        value:
          requests: {cpu: "16", memory: 32Gi}
          limits: {memory: 32Gi, nvidia.com/gpu: "1"}
