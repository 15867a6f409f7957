"""GPT-2 from Python, in a process of its own that keeps to a memory limit.

>>> with gpt2_server.Model("gpt2", precision="int8") as model:
...     print(model.generate("The old lighthouse", max_tokens=30))
"""

from ._errors import (
    AuthenticationError,
    BusyError,
    ContextLengthError,
    Error,
    ModelChangedError,
    ModelWarning,
    RequestError,
    ServerError,
    StartError,
    UnreachableError,
)
from ._model import Model
from ._options import Options
from ._pipeline import TextGenerationPipeline, pipeline, set_seed
from ._rows import (
    Classification,
    Completion,
    NextToken,
    Suggestion,
    TextScore,
    TextVector,
    TokenScore,
    TokenVector,
    WordScore,
    WordVector,
)

__all__ = [
    "AuthenticationError",
    "BusyError",
    "Classification",
    "Completion",
    "ContextLengthError",
    "Error",
    "Model",
    "ModelChangedError",
    "ModelWarning",
    "NextToken",
    "Options",
    "RequestError",
    "ServerError",
    "StartError",
    "Suggestion",
    "TextGenerationPipeline",
    "TextScore",
    "TextVector",
    "TokenScore",
    "TokenVector",
    "UnreachableError",
    "WordScore",
    "WordVector",
    "pipeline",
    "set_seed",
]
