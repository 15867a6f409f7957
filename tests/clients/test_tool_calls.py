"""Structured output through forced tool calls, with each library's default mode, on the real GPT-2."""

from typing import Literal

import instructor
import openai
import pydantic
import pytest
from langchain_openai import ChatOpenAI

TEXT = "Ada is 36 years old."
MESSAGES = [{"role": "user", "content": TEXT}]


class Person(pydantic.BaseModel):
    name: str
    age: int


class Mood(pydantic.BaseModel):
    mood: Literal["happy", "sad"]


@pytest.fixture
def client(gpt2_url):
    return openai.OpenAI(base_url=f"{gpt2_url}/v1", api_key="unused", _strict_response_validation=True)


def test_chat_parses_a_call_whole_and_streamed(client):
    tools = [openai.pydantic_function_tool(model) for model in (Person, Mood)]
    request = {"model": "gpt2", "messages": MESSAGES, "tools": tools, "tool_choice": "required", "temperature": 0}
    [whole] = client.chat.completions.parse(**request).choices[0].message.tool_calls
    with client.chat.completions.stream(**request) as stream:
        [streamed] = stream.get_final_completion().choices[0].message.tool_calls
    assert type(whole.function.parsed_arguments).__name__ == whole.function.name
    assert streamed.function.parsed_arguments == whole.function.parsed_arguments


def test_responses_parses_a_call_whole_and_streamed(client):
    tools, choice = [openai.pydantic_function_tool(Person)], {"type": "function", "name": "Person"}
    request = {"model": "gpt2", "input": TEXT, "tools": tools, "tool_choice": choice, "temperature": 0}
    [whole] = client.responses.parse(**request).output
    with client.responses.stream(**request) as stream:
        [streamed] = stream.get_final_response().output
    assert isinstance(whole.parsed_arguments, Person)
    assert streamed.parsed_arguments == whole.parsed_arguments


def test_instructor_gets_an_object(client):
    create = instructor.from_openai(client).chat.completions.create
    assert isinstance(create(model="gpt2", messages=MESSAGES, response_model=Person, temperature=0), Person)


def test_instructor_gets_an_object_through_responses(client):
    create = instructor.from_openai(client, mode=instructor.Mode.RESPONSES_TOOLS).responses.create
    assert isinstance(create(model="gpt2", input=MESSAGES, response_model=Person, temperature=0), Person)


@pytest.mark.parametrize("mode", [{}, {"method": "function_calling"}])
def test_langchain_gets_an_object(gpt2_url, mode):
    model = ChatOpenAI(base_url=f"{gpt2_url}/v1", api_key="unused", model="gpt2", temperature=0)
    structured = model.with_structured_output(Person, **mode)
    whole = structured.invoke(TEXT)
    assert isinstance(whole, Person)
    assert list(structured.stream(TEXT))[-1] == whole
