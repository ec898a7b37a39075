# For a cohort larger than memory: stream it within a budget, and resume after a kill.
# Try it on `tramscan simulate demo --rows 10000000`. See docs/scaling.md.
data: ../demo/cohort.parquet       # or a folder, a glob, or s3://bucket/cohort
outcome: y
treatment: t
covariates: [x1, x2, x3, x4, x5]
candidates: ["x*"]
resources:
  memory: 500MB
  threads: 2
  # scheduler: tcp://127.0.0.1:8786   # to run on a Dask cluster
output: ../demo/large
