# An instrument sends each channel's pulses as objects, with apparent charge:
#
#   pdm/events {"channel": 1, "t": 1772366400000, "periods": 50, "pulses": [{"phi": -135, "q": 500}]}
assets:
  g1:
    mains_hz: 50
    sensors:
      u:
        kind: coupler
        topic: pdm/events
        pc_per_mv: 10
        gateway:
          when: {channel: 1}
          time: {path: t, unit: ms}
          fields:
            cycles: periods
            phase_deg: pulses[*].phi
            amplitude_mv: {path: "pulses[*].q", unit: pC}
