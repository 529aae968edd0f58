"""The integrator of differential equations. Every value is a vector, of subjects or of directions."""
