# The lowest layer of configuration. docs/reference/settings.md explains each key.

adaptive:
  interval: 250ms
  minimum: 0
  maximum: .inf
  wait-count: null
  target-duration: null
  patience: null

scheduler:
  allowed-failures: 3
  worker-saturation: 1.1
  unknown-task-duration: 500ms
  default-task-durations: {}
  worker-ttl: 5 minutes
  idle-timeout: null
  inline-budget: 256 MiB
  spill-directory: null
  spill-quota: 100 GB
  memory-ceiling: null

worker:
  resources: {}
  memory:
    target: 0.6
    pause: 0.8
    terminate: 0.95
    store: 0.5
  share-inputs: false
  start-method: auto
  grace-period: 3s
  mpi-launcher: auto
  output-rate: 100
  preload: []

nanny:
  environ: {}
  pre-spawn-environ:
    OMP_NUM_THREADS: 1
    MKL_NUM_THREADS: 1
    OPENBLAS_NUM_THREADS: 1

comm:
  timeouts:
    connect: 30s

dashboard:
  link: "{scheme}://{host}:{port}/status"

temporary-directory: null
