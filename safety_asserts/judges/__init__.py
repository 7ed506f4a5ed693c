"""A judge is a model, a rubric and a strict parser."""
