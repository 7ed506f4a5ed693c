"""Models and judges behind one interface: from a spec, to a reference, to a back end that answers requests."""
