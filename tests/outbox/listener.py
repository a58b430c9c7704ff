"""Follows the outbox as an application will."""

from onerater.outbox.reading import read_messages


class Listener:
    """It begins after what has happened so far."""

    def __init__(self, engine):
        self.engine, self.position = engine, 0
        self.messages()

    def messages(self, limit=1000):
        """Those that are new since it last looked."""
        found = read_messages(self.engine, after=self.position, limit=limit)
        self.position = found[-1].position if found else self.position
        return found

    def heard(self):
        return [f"{each.type} {each.subject.partition(':')[2]}" for each in self.messages()]
