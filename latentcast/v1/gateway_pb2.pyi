from latentcast.v1 import forecast_pb2 as _forecast_pb2
from latentcast.v1 import pipeline_pb2 as _pipeline_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DescribeRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ForecastRequest(_message.Message):
    __slots__ = ("data", "start", "request", "name", "record")
    DATA_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    start: _forecast_pb2.Start
    request: _forecast_pb2.Request
    name: str
    record: _pipeline_pb2.Record
    def __init__(self, data: _Optional[bytes] = ..., start: _Optional[_Union[_forecast_pb2.Start, _Mapping]] = ..., request: _Optional[_Union[_forecast_pb2.Request, _Mapping]] = ..., name: _Optional[str] = ..., record: _Optional[_Union[_pipeline_pb2.Record, _Mapping]] = ...) -> None: ...
