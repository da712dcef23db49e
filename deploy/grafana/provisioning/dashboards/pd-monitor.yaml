apiVersion: 1

providers:
  - name: pd-monitor
    folder: pd-monitor
    type: file
    options:
      path: /etc/grafana/pd-monitor
