// The browser sends the page's Basic credentials with each API request.
SwaggerUIBundle({
  url: `${location.origin}/openapi.json`,
  dom_id: "#api",
  deepLinking: true,
  validatorUrl: null,
  defaultModelsExpandDepth: 0,
});
