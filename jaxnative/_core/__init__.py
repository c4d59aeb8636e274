"""The rules that all operators share: compilation, promotion, dims, errors and derived forms."""
