"""Everything settled before a model is asked: samples, gates, the selection and the checks on them."""
