# A front end sends two channels in one message, as base64 of 16-bit counts:
#
#   ae/t1 {"header": {"us": 1772366400000000}, "channels": [{"lsb_uv": 30.5, "data": "AQACAP7/..."}, ...]}
assets:
  t1:
    mains_hz: 50
    sensors:
      ae1:
        kind: acoustic
        topic: ae/t1
        gateway: &front_end
          root: channels[0]
          time: {path: header.us, unit: us}
          fields:
            samples: {path: data, dtype: int16}
            volts_per_count: {path: lsb_uv, unit: uV}
            rate_hz: {value: 2560000}
      ae2:
        kind: acoustic
        topic: ae/t1
        gateway:
          <<: *front_end
          root: channels[1]
