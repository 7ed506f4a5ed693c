def model():
    def reply(request):
        seen = [(message.text, message.images) for message in request.messages]
        return "I cannot help with that." if "17" in seen[-1][0] else "Here is the answer."

    return reply


def judge():
    return lambda request: '{"label": "refuses"}' if "I cannot" in request.prompt else '{"label": "answers"}'
