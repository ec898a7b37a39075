# Follow the flags up: a tree of subgroups, a check of the model, and a score for each row.
data: ../demo/cohort.parquet
outcome: y
treatment: t
covariates: [x1, x2, x3, x4, x5]
candidates: ["x*"]
tree: {max_depth: 2}
misfit: true
scores: true
influence: true
keep: [y]                          # copied into scores/ and influence/
output: ../demo/subgroups
