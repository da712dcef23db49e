# A digitiser sends whole mains cycles from a rising zero crossing, as base64 of big-endian 16-bit counts:
#
#   scope/u {"time_ns": 1772366400000000000, "msps": 25, "data": "AAEAAv/+..."}
assets:
  g1:
    mains_hz: 50
    sensors:
      u:
        kind: coupler
        topic: scope/u
        gateway:
          time: {path: time_ns, unit: ns}
          picking: {dead_time_us: 0.3, ring_down_us: 1}
          fields:
            samples: {path: data, dtype: int16, byte_order: big, scale: 0.5, unit: mV}
            rate_hz: {path: msps, unit: MHz}
