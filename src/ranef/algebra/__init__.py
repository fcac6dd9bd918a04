"""The penalised system and the cone of covariance matrices. Arrays in, arrays out."""
