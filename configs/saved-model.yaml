# tramdag's own scan, on parameters that are already fitted. Run example.yaml first, or point
# `model` at a file from `tramscan export`.
data: ../demo/cohort.parquet
outcome: y
treatment: t
model: ../demo/example/model
candidates: ["x*"]
method: classic
output: ../demo/saved-model
