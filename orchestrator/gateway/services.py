"""What stands beside the call path: the gate, the person, the file history and the memory."""

from orchestrator.config.home import Home
from orchestrator.gateway.asking import Asking
from orchestrator.gateway.history.keeper import History
from orchestrator.gateway.judge import Gate
from orchestrator.gateway.recorder import Recorder
from orchestrator.gateway.remembering import Remembering


class Services:
    def __init__(self, home: Home, recorder: Recorder) -> None:
        self.recorder = recorder
        self.asking = Asking(home, recorder)
        self.history = History(home, recorder)
        self.gate = Gate(home, lambda: recorder.redactor, self.history, host_is_granted=self.asking.host_is_granted)
        self.memory = self.gate.memories = Remembering(home, recorder, self.gate.is_tainted)
        self.memory.start()
        self.history.resume()

    async def close(self) -> None:
        await self.asking.close()
        await self.history.close()
        await self.memory.close()
