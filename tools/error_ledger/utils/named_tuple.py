"""A `typing.NamedTuple` for the modules that the hook imports. Type checkers see the standard class.

The standard class compiles a constructor for each subclass, which would be a tenth of the hook's run time.
"""

from annotationlib import Format, call_annotate_function, get_annotate_from_class_namespace
from operator import itemgetter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import NamedTuple as NamedTuple
else:

    class _NamedTupleType(type):
        def __new__(cls, name, bases, namespace):
            annotate = get_annotate_from_class_namespace(namespace)
            fields = tuple(call_annotate_function(annotate, Format.FORWARDREF)) if annotate else ()
            namespace["_field_defaults"] = {field: namespace[field] for field in fields if field in namespace}
            namespace |= {field: property(itemgetter(index)) for index, field in enumerate(fields)}
            return super().__new__(cls, name, bases, namespace | {"_fields": fields, "__slots__": ()})

    class NamedTuple(tuple, metaclass=_NamedTupleType):
        def __new__(cls, /, *values, **named_values):
            if named_values or len(values) != len(cls._fields):
                try:
                    values += tuple(
                        [
                            named_values.pop(field) if field in named_values else cls._field_defaults[field]
                            for field in cls._fields[len(values) :]
                        ]
                    )
                except KeyError as error:
                    raise TypeError(f"{cls.__name__} requires the field {error}.") from None
                if named_values or len(values) != len(cls._fields):
                    raise TypeError(f"{cls.__name__} takes one value for each of {cls._fields}.")
            return tuple.__new__(cls, values)

        @classmethod
        def _make(cls, values):
            return cls(*values)

        def _asdict(self):
            return dict(zip(self._fields, self, strict=True))

        def _replace(self, /, **changes):
            values = [*map(changes.pop, self._fields, self, strict=True)]
            return type(self)(*values, **changes)

        def __getnewargs__(self):
            return tuple(self)

        def __repr__(self):
            return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"
