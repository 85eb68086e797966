"""Caffe's protobuf messages, built from caffe.desc (see tools/generate_schema.py and CAFFE_LICENSE)."""

from importlib.resources import files

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

# A pool of our own, so that another library's copy of caffe.proto cannot clash with this one.
_POOL = descriptor_pool.DescriptorPool()
DESCRIPTOR = _POOL.AddSerializedFile(files("carving.formats").joinpath("caffe.desc").read_bytes())

for _name, _message in DESCRIPTOR.message_types_by_name.items():
    globals()[_name] = message_factory.GetMessageClass(_message)
for _name, _enum in DESCRIPTOR.enum_types_by_name.items():
    globals()[_name] = EnumTypeWrapper(_enum)
    globals().update({value.name: value.number for value in _enum.values})
