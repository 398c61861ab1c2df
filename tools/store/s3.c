#include "s3.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "digest.h"
#include "str.h"
#include "xml.h"

#define MAX_LISTING_BYTES (64U << 20)
#define MAX_ACKNOWLEDGEMENT_BYTES (64U << 10)
#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-"

bool s3_is_url(const char *text)
{
	return strncasecmp(text, "s3://", strlen("s3://")) == 0;
}

static char *base_url(const struct s3 *s3, const struct aws *aws, struct failure *failure)
{
	const char *endpoint = s3->endpoint_option ? s3->endpoint_option : aws->endpoint;
	const char *domain = str_starts(aws->region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";

	if (endpoint && (!http_is_url(endpoint) || strpbrk(endpoint, "@?"))) {
		fail(failure, FAILURE_SETUP,
		     "the endpoint should be http://HOST[:PORT] or https://HOST[:PORT], with no "
		     "password or query");
		return NULL;
	}
	if (endpoint)
		return str_format("%s%s%s", endpoint, str_ends(endpoint, "/") ? "" : "/",
				  s3->bucket);
	/* AWS's certificate does not cover a bucket's name with a dot in it. */
	if (s3->bucket[strspn(s3->bucket, HOST_LETTERS)])
		return str_format("https://s3.%s.%s/%s", aws->region, domain, s3->bucket);
	return str_format("https://%s.s3.%s.%s", s3->bucket, aws->region, domain);
}

bool s3_refresh(struct s3 *s3, struct failure *failure)
{
	struct aws aws;
	char *url = aws_load(&aws, failure) ? base_url(s3, &aws, failure) : NULL;

	if (!url) {
		aws_free(&aws);
		return false;
	}
	aws_free(&s3->aws);
	free(s3->base_url);
	s3->aws = aws;
	s3->base_url = url;
	return true;
}

bool s3_open(struct s3 *s3, const char *url, struct failure *failure)
{
	const char *bucket = url + strlen("s3://"), *path = bucket + strcspn(bucket, "/");

	if (!isalnum((unsigned char)*bucket) ||
	    bucket + strspn(bucket, HOST_LETTERS "._ABCDEFGHIJKLMNOPQRSTUVWXYZ") != path)
		return fail(failure, FAILURE_SETUP,
			    "expected s3://BUCKET or s3://BUCKET/PREFIX; a host goes in "
			    "--endpoint-url, and keys in AWS_ variables");
	s3->bucket = str_format("%.*s", (int)(path - bucket), bucket);
	s3->path = str_format("%s", path + strspn(path, "/"));
	while (str_ends(s3->path, "/"))
		s3->path[strlen(s3->path) - 1] = '\0';
	return s3_refresh(s3, failure);
}

void s3_close(struct s3 *s3)
{
	aws_free(&s3->aws);
	free(s3->bucket);
	free(s3->path);
	free(s3->base_url);
}

/* libcurl signs the path and query as they are given: encoded once, and sorted. */
static struct http_transfer *start(struct s3 *s3, const char *key, const char *query,
				   struct http_request request)
{
	char *path = str_url_encode(key, "/");
	char *url = str_format("%s/%s%s", s3->base_url, path, query);
	char *headers =
		str_format("%sx-amz-content-sha256: %s\n", request.headers ? request.headers : "",
			   digest_of(request.put_fd, request.put_bytes).hex);

	if (s3->aws.token)
		str_append(&headers, "x-amz-security-token: %s\n", s3->aws.token);
	request.url = url;
	request.headers = headers;
	request.ca_bundle = s3->ca_bundle_option ? s3->ca_bundle_option : s3->aws.ca_bundle;
	request.region = s3->aws.region;
	request.key_id = s3->aws.key_id;
	request.secret = s3->aws.secret;
	struct http_transfer *transfer = http_start(s3->http, &request);
	free(path);
	free(url);
	free(headers);
	return transfer;
}

struct refusal {
	const struct aws *aws;
	char code[64], message[400];
};

static void take_refusal(void *self, const char *name, const char *text)
{
	struct refusal *refusal = self;
	const struct aws *aws = refusal->aws;

	/* A server may quote the request. */
	if (strstr(text, aws->secret) || strstr(text, aws->key_id) ||
	    (aws->token && strstr(text, aws->token)) || strstr(text, "Signature="))
		return;
	if (strcmp(name, "Code") == 0)
		snprintf(refusal->code, sizeof(refusal->code), "%s", text);
	else if (strcmp(name, "Message") == 0)
		snprintf(refusal->message, sizeof(refusal->message), "%s", text);
}

static void explain(const struct s3 *s3, const struct http_reply *reply, struct failure *failure)
{
	struct refusal refusal = {&s3->aws};
	enum failure_kind kind = http_failure_kind(reply->status);

	xml_read(reply->body_fd, take_refusal, &refusal);
	if (strcmp(refusal.code, "RequestTimeout") == 0 ||
	    strcmp(refusal.code, "IncompleteBody") == 0 ||
	    strcmp(refusal.code, "XAmzContentSHA256Mismatch") == 0)
		kind = FAILURE_PASSING;
	if (strcmp(refusal.code, "NoSuchKey") == 0 || strcmp(refusal.code, "EntityTooLarge") == 0 ||
	    strcmp(refusal.code, "InvalidObjectState") == 0)
		kind = FAILURE_OBJECT;
	fail(failure, kind, "HTTP %ld%s%s%s%s%s", reply->status, *refusal.code ? " " : "",
	     refusal.code, *refusal.message ? " (" : "", refusal.message,
	     *refusal.message ? ")" : "");
	if (*reply->bucket_region && strcmp(reply->bucket_region, s3->aws.region) != 0)
		fail(failure, kind, "%s; the bucket is in another region: set AWS_REGION=%s",
		     failure->text, reply->bucket_region);
}

static bool finish(const struct s3 *s3, struct http_transfer *transfer, struct http_reply *reply,
		   struct failure *failure)
{
	if (!http_finish(transfer, reply, failure))
		return false;
	if (reply->status / 100 == 2)
		return true;
	explain(s3, reply, failure);
	close(reply->body_fd);
	return false;
}

int s3_finish(struct s3 *s3, struct http_transfer *transfer, struct failure *failure)
{
	struct http_reply reply;

	return finish(s3, transfer, &reply, failure) ? reply.body_fd : -1;
}

bool s3_put(struct s3 *s3, const char *key, int fd, uint64_t bytes, const char *headers,
	    struct failure *failure)
{
	struct http_request request = {.headers = headers,
				       .put_fd = fd,
				       .put_bytes = bytes,
				       .max_body_bytes = MAX_ACKNOWLEDGEMENT_BYTES};
	struct http_reply reply;

	if (!finish(s3, start(s3, key, "", request), &reply, failure))
		return false;
	close(reply.body_fd);
	/* Some other server, such as the store's console, may agree to anything and keep nothing.
	 */
	return reply.has_etag || fail(failure, FAILURE_SETUP,
				      "HTTP %ld with no ETag, so the endpoint is not an S3 store: "
				      "check its host and port",
				      reply.status);
}

struct http_transfer *s3_start_get(struct s3 *s3, const char *key, uint64_t bytes, uint64_t size)
{
	char range[64];

	snprintf(range, sizeof(range), "Range: bytes=0-%" PRIu64 "\n", bytes - 1);
	return start(s3, key, "",
		     (struct http_request){.headers = bytes < size ? range : NULL,
					   .max_body_bytes = bytes});
}

struct listing {
	struct s3_page *page;
	struct s3_object object;
	bool is_listing, truncated, encoded;
};

static void replace(char **string, const char *text)
{
	free(*string);
	*string = *text ? str_format("%s", text) : NULL;
}

static void take_listing(void *self, const char *name, const char *text)
{
	struct listing *listing = self;
	struct tm parts = {0};

	if (strcmp(name, "Key") == 0) {
		replace(&listing->object.key, text);
	} else if (strcmp(name, "Size") == 0) {
		listing->object.bytes = strtoull(text, NULL, 10);
	} else if (strcmp(name, "LastModified") == 0) {
		if (strptime(text, "%Y-%m-%dT%H:%M:%S", &parts))
			listing->object.modified_s = (uint64_t)timegm(&parts);
	} else if (strcmp(name, "Contents") == 0) {
		if (listing->object.key)
			*VEC_PUSH(listing->page->objects) = listing->object;
		listing->object = (struct s3_object){0};
	} else if (strcmp(name, "NextContinuationToken") == 0) {
		replace(&listing->page->next, text);
	} else {
		listing->truncated |= strcmp(name, "IsTruncated") == 0 && strcmp(text, "true") == 0;
		listing->encoded |= strcmp(name, "EncodingType") == 0 && strcmp(text, "url") == 0;
		listing->is_listing |= strcmp(name, "ListBucketResult") == 0;
	}
}

/* As in a form: a plus is a space. */
static void url_decode(char *text)
{
	char *out = text;

	for (const char *at = text; *at; at++)
		if (*at == '%' && isxdigit((unsigned char)at[1]) &&
		    isxdigit((unsigned char)at[2])) {
			*out++ = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
			at += 2;
		} else {
			*out++ = (char)(*at == '+' ? ' ' : *at);
		}
	*out = '\0';
}

static void add_parameter(char **query, const char *name, const char *value)
{
	if (!value || !*value)
		return;
	char *encoded = str_url_encode(value, "");
	str_append(query, "%c%s=%s", *query ? '&' : '?', name, encoded);
	free(encoded);
}

bool s3_list(struct s3 *s3, const char *prefix, const char *token, const char *after,
	     struct s3_page *page, struct failure *failure)
{
	struct listing listing = {page};
	struct http_request request = {.max_body_bytes = MAX_LISTING_BYTES};
	char *query = NULL;

	*page = (struct s3_page){0};
	add_parameter(&query, "continuation-token", token);
	add_parameter(&query, "encoding-type", "url"); /* XML cannot carry every key */
	add_parameter(&query, "list-type", "2");
	add_parameter(&query, "prefix", prefix);
	add_parameter(&query, "start-after", after);
	int body = s3_finish(s3, start(s3, "", query, request), failure);
	free(query);
	if (body < 0)
		return false;
	bool whole = xml_read(body, take_listing, &listing) && listing.is_listing;
	close(body);
	free(listing.object.key);
	if (!whole ||
	    (listing.truncated && (!page->next || (token && !strcmp(token, page->next))))) {
		s3_page_free(page);
		return fail(failure, FAILURE_SETUP, "%s",
			    whole ? "the listing is cut short, and does not say how to go on"
				  : "the endpoint's answer is not an S3 listing");
	}
	if (!listing.truncated)
		replace(&page->next, "");
	VEC_FOR (object, page->objects)
		if (listing.encoded)
			url_decode(object->key);
	return true;
}

void s3_page_free(struct s3_page *page)
{
	VEC_FOR (object, page->objects)
		free(object->key);
	free(page->objects.items);
	free(page->next);
	*page = (struct s3_page){0};
}
