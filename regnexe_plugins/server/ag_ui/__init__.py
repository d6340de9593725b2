"""AG-UI, the protocol that chat frontends such as CopilotKit speak, at `/ag-ui`."""
