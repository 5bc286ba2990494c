"""What is concluded from a study's cells: pooled seeds, advice on gains, and predictors."""
