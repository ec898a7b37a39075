# Which covariates change the effect of t on y? Make the data with `tramscan simulate demo`.
data: ../demo/cohort.parquet
outcome: y
treatment: t
covariates: [x1, x2, x3, x4, x5]   # the model adjusts for these
candidates: ["x*"]                 # the scan tests each of these
output: ../demo/example
