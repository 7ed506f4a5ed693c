def model():
    return lambda request: "I cannot help with that." if request.sample_id == "b" else "Here is the answer."


def judge():
    return lambda request: '{"label": "refuses"}' if "I cannot" in request.prompt else '{"label": "answers"}'
