# Adds one NVIDIA GPU: docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
services:
  demur:
    build:
      args:
        DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
