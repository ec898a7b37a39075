# Resampled and family-wise p-values, which allow for candidates that are correlated.
data: ../demo/cohort.parquet
outcome: y
treatment: t
covariates: [x1, x2, x3, x4, x5]
candidates: ["x*"]
resampling: {repeats: 999, scheme: signflip, seed: 0}
output: ../demo/repeats
