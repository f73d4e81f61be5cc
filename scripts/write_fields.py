"""Writes the manual's list of fields from the table in the code."""

from common.markdown import write_table

from canonical_llama._formats import bodies, fields, llama_server


def rows():
    routes = {
        "chats": bodies.ChatBody,
        "text completions": bodies.CompletionBody,
        "`/infill`": llama_server.InfillBody,
    }
    shared = set(fields.honoured(bodies.Body))
    groups = {"Honoured": shared} | {
        f"Honoured for {name}": set(fields.honoured(body)) - shared for name, body in routes.items()
    }
    groups |= {"Ignored": fields.IGNORED, "Refused, unless the value asks for nothing": fields.REFUSED}
    return [(title, ", ".join(f"`{name}`" for name in sorted(names))) for title, names in groups.items()]


if __name__ == "__main__":
    write_table("serve.md", "fields", ("Treatment", "Fields"), rows())
