"""The fast path: several workers' passes as one, for any module made of known layers."""
