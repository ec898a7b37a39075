"""Find the covariates that change a treatment's effect."""
