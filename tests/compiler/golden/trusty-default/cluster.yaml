---
name: demo
