adaptive: {interval: 1s, minimum: 1, maximum: 8, wait-count: 3, target-duration: 5s, patience: 1 minute}
scheduler:
  allowed-failures: 5
  worker-saturation: 1.5
  unknown-task-duration: 2s
  default-task-durations: {simulate: 10m}
  worker-ttl: 1 minute
  idle-timeout: 1h
  inline-budget: 64 MiB
  spill-directory: /scratch/spill
  spill-quota: 10 GB
  memory-ceiling: 32 GB
worker:
  resources: {licence: 2}
  memory: {target: 0.5, pause: 0.7, terminate: 0.9}
  start-method: spawn
  grace-period: 10s
  mpi-launcher: srun
  output-rate: 10
  preload: [json]
nanny:
  environ: {SITE: example}
  pre-spawn-environ: {OMP_NUM_THREADS: 2}
comm: {timeouts: {connect: 5s}}
dashboard: {link: "/proxy/{port}/status"}
temporary-directory: /scratch
jobqueue:
  slurm: {cores: 4, memory: 8GB, queue: debug, walltime: "01:00:00"}
