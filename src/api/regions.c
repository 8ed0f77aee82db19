/* The public calls for one-sided access. */
#include "api/job.h"
#include "api/kept_memory.h"
#include "proto/region.h"
#include "proto/remote.h"
#include "util/mappings.h"

static int open_region(wu_job *job, bool allocate, void *memory, size_t size, unsigned access,
                       wu_region **region, const char *call)
{
    LOCK_JOB(job);
    int rc;

    if ((rc = check_job(job, call)) || (rc = check_given(region, "region", call)) ||
        (!allocate && (rc = check_buffer(memory, size, call))))
        return rc;
    if (access & ~(unsigned)(WU_REMOTE_READ | WU_REMOTE_WRITE))
        return refuse(EINVAL,
                      "%s: `access` is %#x, but it takes only WU_REMOTE_READ and WU_REMOTE_WRITE",
                      call, access);
    if (size > PTRDIFF_MAX / 2)
        return refuse(ENOMEM, "%s: no process can have %zu bytes", call, size);
    if (!allocate && access && (rc = mappings_check(memory, size, access & WU_REMOTE_WRITE)) < 0)
        return refuse(-rc, "%s cannot give %s: %s", call,
                      access & WU_REMOTE_WRITE ? "WU_REMOTE_WRITE" : "WU_REMOTE_READ",
                      error_text());
    return result(region_open(&job->runtime->proto, allocate, memory, size, access, region));
}

int wu_region_register(wu_job *job, void *memory, size_t size, unsigned access, wu_region **region)
{
    return open_region(job, false, memory, size, access, region, __func__);
}

int wu_region_alloc(wu_job *job, size_t size, unsigned access, wu_region **region)
{
    return open_region(job, true, NULL, size, access, region, __func__);
}

void *wu_region_memory(const wu_region *region)
{
    return region ? region->memory : NULL;
}

size_t region_keep_memory(wu_region *region)
{
    region->is_memory_kept = true;
    return region_file_size(region->key.size);
}

ssize_t wu_region_key(const wu_region *region, void *buffer, size_t capacity)
{
    uint8_t key[REGION_KEY_SIZE];
    int rc = check_given(region, "region", __func__);

    if (rc < 0)
        return rc;
    region_key_write(&region->key, key);
    return copy_out(reader_on(key, sizeof key), buffer, capacity, __func__);
}

int wu_region_close(wu_region *region)
{
    LOCK_JOB(region ? job_of(region->proto) : NULL);
    int rc = region ? check_job(job_of(region->proto), __func__) : 0;

    return rc < 0 || !region ? rc : result(region_close(region));
}

int wu_remote_open(wu_job *job, const void *key, size_t size, wu_remote **remote)
{
    LOCK_JOB(job);
    int rc;

    if ((rc = check_job(job, __func__)) || (rc = check_buffer(key, size, __func__)) ||
        (rc = check_given(remote, "remote", __func__)))
        return rc;
    return result(remote_open(&job->context, key, size, remote));
}

static struct wu_job *job_of_remote(const wu_remote *remote)
{
    return remote ? job_of(remote_proto(remote)) : NULL;
}

void wu_remote_close(wu_remote *remote)
{
    LOCK_JOB(job_of_remote(remote));
    if (remote)
        remote_close(remote);
}

static int check_access(wu_remote *remote, const void *buffer, size_t size, wu_request **request,
                        const char *call)
{
    int rc;

    if ((rc = check_given(remote, "remote", call)) ||
        (rc = check_job(job_of_remote(remote), call)) ||
        (rc = check_given(request, "request", call)))
        return rc;
    *request = NULL;
    return check_buffer(buffer, size, call);
}

int wu_put(wu_remote *target, size_t offset, const void *data, size_t size, wu_request **request)
{
    LOCK_JOB(job_of_remote(target));
    int rc = check_access(target, data, size, request, __func__);

    return rc < 0 ? rc : result(remote_access(target, REQUEST_PUT, offset, data, size, request));
}

int wu_get(wu_remote *source, size_t offset, void *buffer, size_t size, wu_request **request)
{
    LOCK_JOB(job_of_remote(source));
    int rc = check_access(source, buffer, size, request, __func__);

    return rc < 0 ? rc : result(remote_access(source, REQUEST_GET, offset, buffer, size, request));
}

int wu_notify(wu_remote *target, int64_t tag, const void *data, size_t size, wu_request **request)
{
    LOCK_JOB(job_of_remote(target));
    int rc;

    if ((rc = check_access(target, data, size, request, __func__)) ||
        (rc = check_tag(tag, 0, __func__)))
        return rc;
    return result(remote_notify(target, tag, data, size, request));
}
