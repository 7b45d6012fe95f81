"""What is measured. `registry` has one entry for each observable."""
