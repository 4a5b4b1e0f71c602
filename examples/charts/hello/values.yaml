replicas: 1
greeting: Hello
image: busybox:1.37
